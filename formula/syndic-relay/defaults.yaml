version: 0.2.0
release: salt://syndic-relay/release
ready_timeout: 60
config_dir: /etc/salt
settings: {}
extension:
  pip: salt-pip
  master_service: salt-master
  engine:
    sites: ['*']
