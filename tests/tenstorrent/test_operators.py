from pytest_hwparity.plugin.operators import operator_suite

test_operator = operator_suite(
    "fixtures/deviations/tenstorrent.toml", ops="astype_bfloat16", dtypes="float32", portable=True
)
