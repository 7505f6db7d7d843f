package main

import (
	"context"
	"net"
	"os"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"
)

type healthFile struct {
	health.UnimplementedHealthServer
	path string
}

func (h healthFile) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	status := health.HealthCheckResponse_SERVING
	if _, err := os.Stat(h.path); err != nil {
		status = health.HealthCheckResponse_NOT_SERVING
	}
	return &health.HealthCheckResponse{Status: status}, nil
}

func serveHealth(path string) error {
	listener, err := net.Listen("tcp", ":9000")
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	health.RegisterHealthServer(server, healthFile{path: path})
	return server.Serve(listener)
}
