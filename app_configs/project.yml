# The consortium, for `fedward provision`. This is FLARE's project format; `builders` may be left out.
# A folder beside this file with a hospital's name may hold its site.yaml, which then goes in its kit.
api_version: 3
name: consortium
participants:
  # The name that hospitals connect to. With `localhost` the server listens on loopback alone.
  - {name: localhost, type: server, org: consortium, fed_learn_port: 8002, admin_port: 8002}
  - {name: admin@example.org, type: admin, org: consortium, role: project_admin}
  - {name: site-1, type: client, org: hospital_1}
  - {name: site-2, type: client, org: hospital_2}
  - {name: site-3, type: client, org: hospital_3}
