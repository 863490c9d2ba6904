"""The one answer reader: `finding` says what a reply commits to, and `question` whether that is right."""
