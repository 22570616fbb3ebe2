"""The measurements that verification and reranking decide by."""
