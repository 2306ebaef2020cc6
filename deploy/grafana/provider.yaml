apiVersion: 1
providers:
  - name: jobtrail
    folder: jobtrail
    type: file
    options:
      path: /etc/grafana/jobtrail
