"""What differs between the machines that run a kernel."""
