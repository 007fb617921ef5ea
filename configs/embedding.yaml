# A recommender's embedding table, on which the coherence protocols differ. Workers read rows and
# add to them in their own caches. Try --ranks 4, with each cache.protocol in turn.
model: embedding
batch: {seq_len: 256}
cache: {block_size: 4KiB, protocol: directory}
