"""`compare accuracy`: which nodes cost accuracy, what each saves, and the cheapest fix."""
