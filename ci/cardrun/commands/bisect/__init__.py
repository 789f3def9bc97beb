"""`cardrun bisect`: finding the first commit on which a test fails."""
