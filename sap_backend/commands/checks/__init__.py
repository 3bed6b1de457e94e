"""The steps of `doctor`, and the survey that its report adds."""
