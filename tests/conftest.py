import gc

from hypothesis import HealthCheck, settings

# The first example pays for compiling the kernels, so no example is timed.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Otherwise each collection of garbage would go through all the modules that the tests import.
    gc.freeze()
