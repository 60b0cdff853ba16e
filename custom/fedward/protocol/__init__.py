"""What the server and a site can say to each other."""
