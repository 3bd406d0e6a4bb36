import os

# Both must be set before torch loads. Oversubscribed OpenMP threads slow every pytest-xdist worker.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
if worker_count := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    cores_per_worker = max(1, (os.process_cpu_count() or 1) // worker_count)
    os.environ.setdefault("OMP_NUM_THREADS", str(cores_per_worker))
