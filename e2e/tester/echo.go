package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
)

// echo describes each request. As an authorizer it refuses those under /check
// without "Let: in", and as a collector it prints what is posted to /v1/traces.
func echo(port string) error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	return http.ListenAndServe(":"+port, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/check") && r.Header.Get("Let") != "in" {
			w.WriteHeader(http.StatusPaymentRequired)
		}
		if r.URL.Path == "/v1/traces" {
			spans, _ := io.ReadAll(r.Body)
			fmt.Printf("%q\n", spans)
		}
		fmt.Fprintln(w, name, r.Method, r.RequestURI)
		_ = r.Header.Write(w)
	}))
}
