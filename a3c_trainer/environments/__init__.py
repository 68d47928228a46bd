"""Environment ids and spaces, the vector environment, the checker, and VNC remotes."""
