"""Tests of the packages, and of updating from an earlier commit."""
