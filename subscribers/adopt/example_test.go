package adopt_test

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenantry.New(config, tenantry.Options{
		Name: "executor", Selector: "example.com/tenant=true", Coordination: &tenantry.Coordination{Namespace: "ops"},
	})
	if err != nil {
		log.Fatal(err)
	}
	adopter, err := adopt.Register(mgr, adopt.Options{
		Selector: "app=worker",
		Kinds: []adopt.Kind{adopt.For(func(_ context.Context, _ tenantry.Tenant, pod *corev1.Pod) (bool, error) {
			return pod.Status.Phase == corev1.PodRunning, nil
		})},
	})
	if err != nil {
		log.Fatal(err)
	}
	client := kubernetes.NewForConfigOrDie(mgr.RESTConfig())
	err = mgr.Subscribe(tenantry.Subscriber{
		Name: "pool", After: []string{adopter.Name()},
		Add: func(ctx context.Context, t tenantry.Tenant) error {
			pods := client.CoreV1().Pods(t.Name)
			warm, err := pods.List(ctx, metav1.ListOptions{LabelSelector: "app=worker"})
			if err != nil || len(warm.Items) > 0 {
				return err
			}
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{GenerateName: "worker-", Labels: map[string]string{"app": "worker"}},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "worker", Image: "example.com/worker"}}},
			}
			adopter.Stamp(t, pod)
			_, err = pods.Create(ctx, pod, metav1.CreateOptions{})
			return err
		},
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(mgr.Run(context.Background()))
}
