"""Reading inputs, and writing results and scratch data, on disk or on S3."""
