# A node's systemUUID is its instance's id, which leads to the instance pool.
apiVersion: v1
kind: Node
metadata:
  name: pool-5b7e2-kqwzd
status:
  nodeInfo:
    systemUUID: 7c1d9e40-52a6-4b38-9f07-3e8a61c4d2b5
---
apiVersion: v1
kind: Node
metadata:
  name: pool-5b7e2-xhnma
status:
  nodeInfo:
    systemUUID: e84f03b7-19cd-4a62-b5e1-60d7f29a8c43
