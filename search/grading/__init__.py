"""Verdicts in bulk: `khone.Grader`, and the files that `khone check --batch` reads and writes."""
