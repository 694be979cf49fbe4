"""A stand-in for KNP's altai_infer. It and its file formats are ours: only the command line is KNP's."""
