# Installs only lbctl's permissions, and grants them to the AWS Load Balancer Controller's account.
deployment: false
serviceAccount:
  create: false
  name: aws-load-balancer-controller
  namespace: kube-system
