# The same in every cluster. Kubernetes allocates the three node ports; a file has to state them.
apiVersion: v1
kind: Service
metadata:
  name: ingress-nginx-controller
  namespace: ingress-nginx
  annotations:
    service.beta.kubernetes.io/exoscale-loadbalancer-name: nginx-ingress-controller
    service.beta.kubernetes.io/exoscale-loadbalancer-service-strategy: source-hash
    service.beta.kubernetes.io/exoscale-loadbalancer-service-healthcheck-mode: http
    service.beta.kubernetes.io/exoscale-loadbalancer-service-healthcheck-uri: /
    service.beta.kubernetes.io/exoscale-loadbalancer-service-healthcheck-timeout: 3s
spec:
  type: LoadBalancer
  loadBalancerClass: lbctl.io/nlb
  externalTrafficPolicy: Local
  healthCheckNodePort: 32000
  selector:
    app.kubernetes.io/name: ingress-nginx
  ports:
    - { name: http, port: 80, targetPort: http, nodePort: 30080 }
    - { name: https, port: 443, targetPort: https, nodePort: 30443 }
