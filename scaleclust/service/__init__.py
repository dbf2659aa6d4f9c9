"""The job service: an HTTP API, a durable queue, and a child process for each job."""
