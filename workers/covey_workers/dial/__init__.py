"""A tool's connection to a program that it started."""
