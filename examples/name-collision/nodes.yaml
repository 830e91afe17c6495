apiVersion: v1
kind: Node
metadata:
  name: node-a
spec:
  providerID: aws:///eu-west-1a/i-0a
status:
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
spec:
  providerID: aws:///eu-west-1b/i-0b
status:
  conditions: [{type: Ready, status: "True"}]
