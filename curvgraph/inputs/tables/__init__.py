"""The one reader of delimited files and workbooks, for texts, labels and edge lists alike."""
