"""The parameter server and its client. They see flat arrays, and know no model."""
