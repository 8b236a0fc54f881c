"""Reading containers and Python source. These only build nodes."""
