"""`CurvatureCallback`: profiles that are taken while the user's own Trainer runs."""
