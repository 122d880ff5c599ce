"""What runs in every worker: the serve loop, timers, tracers and the output judge."""
