rule_files: [../../deploy/prometheus-rules.yml]
tests:
  - name: two web processes that report one old unknown raise one alert
    interval: 1m
    input_series:
      - { series: 'cuadre_unknown_oldest_seconds{job="cuadre", instance="a"}', values: 0+60x30 }
      - { series: 'cuadre_unknown_oldest_seconds{job="cuadre", instance="b"}', values: 0+60x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="CuadreOldUnknown"})', eval_time: 10m, exp_samples: [] }
      - expr: count(ALERTS{alertname="CuadreOldUnknown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: a dead worker is named, also after beat dies
    interval: 1m
    input_series:
      - { series: 'cuadre_heartbeat_timestamp_seconds{job="cuadre", lane="calls"}', values: 0x20 }
      - { series: 'cuadre_heartbeat_timestamp_seconds{job="cuadre", lane="upkeep"}', values: 0+60x10 600x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertname=~"CuadreDead.*"})
        eval_time: 8m
        exp_samples: [{ labels: '{alertname="CuadreDeadWorker"}', value: 1 }]
      - expr: count by (alertname) (ALERTS{alertname=~"CuadreDead.*"})
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="CuadreDeadBeat"}', value: 1 }
          - { labels: '{alertname="CuadreDeadWorker"}', value: 1 }

  - name: one failed request in a hundred is too many
    interval: 1m
    input_series:
      - { series: 'cuadre_requests_total{job="cuadre", instance="a", status="201"}', values: 0+990x20 }
      - { series: 'cuadre_requests_total{job="cuadre", instance="a", status="503"}', values: 0+10x20 }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CuadreApiErrors", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: "{}", value: 1 }]
