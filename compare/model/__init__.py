"""Whole models: the catalogue, their exports, inputs and reference outputs."""
