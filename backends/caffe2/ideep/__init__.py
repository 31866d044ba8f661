"""The IDEEP engine, which only some builds of Caffe2 have.

`rules` shapes the graph for it. `placement` then moves operators to it, within its `limits`, and
`fusion` merges them. `probes` makes the net check the engine as it loads.
"""
