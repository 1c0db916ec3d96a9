# A search as a KubeRay job (KubeRay 1.6 or later). Push the image of cluster/Dockerfile, name it below, then:
#
#   kubectl apply -f cluster/rayjob.yaml
#
# The driver runs on the head, so only the head mounts the checkpoint. A retry makes a new cluster and resumes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hone-ray-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hone-ray-search
spec:
  entrypoint: python /home/ray/search/search.py /runs/first
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token # the operator keeps the token in a Secret, and gives it to every pod
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # evaluations stay off the head
        disable-usage-stats: "true"
      template:
        spec:
          securityContext:
            fsGroup: 100 # the image's user must be able to write to the volume
          containers:
            - name: head
              image: hone-ray-search:1
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim:
                claimName: hone-ray-runs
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
