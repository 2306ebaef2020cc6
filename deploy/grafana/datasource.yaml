apiVersion: 1
datasources:
  - name: jobtrail
    uid: jobtrail
    type: grafana-clickhouse-datasource
    jsonData:
      host: clickhouse
      port: 9000
      protocol: native
      username: jobtrail_reader
      defaultDatabase: jobtrail
    secureJsonData:
      password: $READER_PASSWORD
