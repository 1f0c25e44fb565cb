// An ordinary cluster-wide informer of the official JavaScript client.
import(require.resolve('@kubernetes/client-node')).then(async (k8s) => {
  const config = new k8s.KubeConfig();
  config.loadFromDefault();
  const core = config.makeApiClient(k8s.CoreV1Api);
  const informer = k8s.makeInformer(config, '/api/v1/pods', () => core.listPodForAllNamespaces());
  for (const event of ['add', 'delete']) {
    informer.on(event, (pod) => console.log(event, pod.metadata.namespace, pod.metadata.name));
  }
  await informer.start();
});
