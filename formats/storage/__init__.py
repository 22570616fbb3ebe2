"""Arrays, groups, segments, locks and publishing. No other package imports zarr or fcntl.

Terms:
    node: A zarr array or group: a directory with its metadata in the file zarr.json.
    member: A node that its parent group's metadata lists.
    root: A store's top group. Replacing its metadata commits a change to the store.
    content-addressed: Named KIND-DIGEST after its content, like a segment or an embedded codec.
    orphaned: Describes a content-addressed node in a store that the root does not list.
    row: A slice of an array along its first axis.
    shard: Of an array, one file of chunks. It is unrelated to a job's `Shard`.
"""
