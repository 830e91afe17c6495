apiVersion: v1
kind: Service
metadata:
  name: api
  namespace: shop
spec:
  selector:
    app: api
  ports:
    - port: 80
---
apiVersion: v1
kind: Service
metadata:
  name: admin
  namespace: shop
spec:
  type: NodePort
  selector:
    app: admin
  ports:
    - port: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: database
  namespace: shop
spec:
  clusterIP: None
  selector:
    app: database
  ports:
    - port: 5432
