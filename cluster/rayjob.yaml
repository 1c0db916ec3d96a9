# A search as a KubeRay job (KubeRay 1.6 or later). Push the image of cluster/Dockerfile, name it and your bucket
# below, then:
#
#   kubectl create secret generic hone-ray-bucket --from-env-file=FILE    # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
#   kubectl apply -f cluster/rayjob.yaml
#
# If the driver fails, or the head's pod ends or is deleted, KubeRay makes a new cluster and the search resumes.
# A head that only falls silent, as when its node hangs, is different: after 300 s KubeRay 1.7 fails the job with no
# retry. To have it wait until Kubernetes has removed the pod, and then retry:
#
#   kubectl set env deployment/kuberay-operator RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS=86400
#
# A job that has failed for good resumes with `kubectl replace --force -f cluster/rayjob.yaml`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hone-ray-search
spec:
  entrypoint: python /home/ray/search/search.py s3://my-bucket/runs/first
  submissionMode: SidecarMode # in which the operator watches the head's pod, and not only its dashboard
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    authOptions:
      mode: token # the operator keeps the token in a Secret, and gives it to every pod
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # evaluations stay off the head
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: head
              image: hone-ray-search:1
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              envFrom: # the driver runs here, and workers' files reach the bucket through it
                - secretRef: {name: hone-ray-bucket}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: hone-ray-search:1
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
