import pytest
from support.data_files import DataCommand


@pytest.fixture
def data(hone, tiny_model, tmp_path):
    return DataCommand(hone, tiny_model, tmp_path)
