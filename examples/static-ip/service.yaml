apiVersion: v1
kind: Service
metadata:
  name: control-plane
  namespace: tenant-a
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-subnets: subnet-public-a
    service.beta.kubernetes.io/aws-load-balancer-eip-allocations: eipalloc-0a
spec:
  type: LoadBalancer
  loadBalancerIP: 198.51.100.10
  selector:
    kamaji.clastix.io/name: control-plane
  ports:
    - name: kube-apiserver
      port: 6443
      nodePort: 30643
