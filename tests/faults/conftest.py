import pytest
from faults import recipes
from faults.checks import Judge
from faults.cluster import Cluster


@pytest.fixture
def data_root(tmp_path, tiny_model):
    return recipes.make_data_root(tmp_path / "data", tiny_model)


@pytest.fixture
def judge(bin_dir, data_root, tmp_path):
    return Judge(bin_dir, data_root, tmp_path)


@pytest.fixture
def start_cluster(bin_dir, data_root, tmp_path):
    clusters = []

    def start(*programs, flags=()):
        clusters.append(Cluster(bin_dir, tmp_path / f"cluster-{len(clusters)}", data_root, flags))
        for program in programs:
            clusters[-1].add_worker(program)
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.close()
