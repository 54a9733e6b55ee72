# Has Parca scrape arcprof's daemon. With `delta`, it asks for a profile as long as the interval, so the timeout is longer.
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: /var/lib/parca

scrape_configs:
  - job_name: arcprof
    scrape_interval: 60s
    scrape_timeout: 70s
    static_configs:
      - targets: ["10.0.0.5:6060"]
    profiling_config:
      pprof_config:
        process_cpu: { enabled: true, delta: true }
        memory: { enabled: false }
        block: { enabled: false }
        goroutine: { enabled: false }
        mutex: { enabled: false }
