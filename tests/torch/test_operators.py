from pytest_hwparity.plugin.operators import operator_suite

test_operator = operator_suite("fixtures/deviations/torch.toml", dtypes="float32 int32", portable=True)
