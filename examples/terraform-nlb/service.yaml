apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-name: edge
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: arn:aws:acm:eu-west-1:111122223333:certificate/shop
    service.beta.kubernetes.io/aws-load-balancer-alpn-policy: HTTP2Preferred
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
    service.beta.kubernetes.io/aws-load-balancer-security-groups: ""
    service.beta.kubernetes.io/aws-load-balancer-manage-backend-security-group-rules: "false"
spec:
  type: LoadBalancer
  loadBalancerClass: lbctl.io/nlb
  selector:
    app: web
  ports:
    - name: https
      port: 443
      targetPort: 8443
