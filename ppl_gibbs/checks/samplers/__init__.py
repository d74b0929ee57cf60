"""A scoreboard of inference methods, ours and anyone's, against exact posteriors and evidences."""
