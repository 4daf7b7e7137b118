"""The forecaster: a linear baseline, and a recurrent network that learns what that residuals."""
