"""Many runs at once: queueing a grid of them, and comparing what they reached."""
