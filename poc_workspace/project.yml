# The POC that `fedward poc up` starts. The server's name keeps every listener on loopback.
api_version: 3
name: fedward
participants:
  - {name: localhost, type: server, org: poc, fed_learn_port: 8002, admin_port: 8002}
  - {name: admin@example.org, type: admin, org: poc, role: project_admin}
  - {name: site-1, type: client, org: poc}
  - {name: site-2, type: client, org: poc}
  - {name: site-3, type: client, org: poc}
