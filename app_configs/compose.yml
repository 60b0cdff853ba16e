# The server and one hospital of project.yml, for a trial on one machine. In production each runs its own service.
# The kits come from `fedward provision app_configs/project.yml --out kits`, and must belong to user 1000.
x-fedward: &fedward
  image: fedward
  build: ..
  init: true
  restart: unless-stopped
  # project.yml names the server `localhost`. With a real host name, drop this, and publish 8002 at the server.
  network_mode: host

services:
  server:
    <<: *fedward
    volumes:
      - ../kits/localhost:/kit

  site-1:
    <<: *fedward
    volumes:
      - ../kits/site-1:/kit
      - ../exports/site-1:/kit/data:ro
    # For CUDA:
    # gpus: all
