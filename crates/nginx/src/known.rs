//! The directives that the importer knows. Any other might change which limit a request meets, and
//! so is reported.

use crate::Report;
use crate::syntax::Directive;

/// Other modules of the importer read these.
const UNDERSTOOD: &str = "server location listen server_name limit_except if set return rewrite break \
    try_files index error_page internal auth_request mirror underscores_in_headers ignore_invalid_headers \
    real_ip_header real_ip_recursive set_real_ip_from";

/// These act on the connection or the response, or only after the limits.
const HARMLESS: &str = "root alias allow deny satisfy expires etag http2 http3 ssl resolver sendfile \
    directio read_ahead aio server_tokens default_type source_charset override_charset if_modified_since \
    access_log error_log rewrite_log absolute_redirect port_in_redirect server_name_in_redirect \
    chunked_transfer_encoding reset_timedout_connection recursive_error_pages disable_symlinks max_ranges \
    output_buffers postpone_output connection_pool_size request_pool_size large_client_header_buffers \
    uninitialized_variable_warn valid_referers stub_status empty_gif gunzip slice mp4 flv early_hints \
    create_full_put_path min_delete_depth subrequest_output_buffer_size status_zone auth_delay \
    add_header add_trailer user pid daemon load_module master_process env pcre_jit";
const HARMLESS_FAMILIES: &str = "limit_req limit_conn limit_rate proxy_ fastcgi_ uwsgi_ scgi_ grpc_ \
    memcached_ ssl_ http2_ http3_ quic_ gzip brotli zstd client_ keepalive_ lingering_ send_ sendfile_ tcp_ \
    log_ open_ types_ map_hash_ variables_hash_ server_names_hash_ resolver_ charset auth_basic \
    auth_request_set auth_jwt mirror_ autoindex sub_filter dav_ mp4_ msie_ userid referer_ secure_link \
    image_filter xslt_ geoip otel_ opentracing passenger_ modsecurity vhost_traffic_status worker_ \
    more_set_headers more_clear_headers lua_ init_by_lua init_worker_by_lua content_by_lua log_by_lua \
    header_filter_by_lua body_filter_by_lua js_import js_path js_set js_content";

/// What is inside these is not directives, or is not about HTTP requests.
const TABLES: &str =
    "map geo geoip2 split_clients types charset_map upstream match events stream mail";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// Reports what is not known in a block and in those inside it, but for its servers.
pub fn check(block: &Directive, report: &mut Report) {
    for directive in
        block.block.iter().filter(|it| it.name != "server" && !is_listed(TABLES, &it.name))
    {
        match &*directive.name {
            "merge_slashes" if directive.arg(0) == "off" => report.lose(directive, "rules always merge slashes, so a path such as //a may meet other limits than in nginx"),
            "merge_slashes" => {}
            // The report on limits has a line for this.
            lua if lua.starts_with("access_by_lua") => {}
            name if is_listed(UNDERSTOOD, name)
                || is_listed(HARMLESS, name)
                || HARMLESS_FAMILIES.split_whitespace().any(|family| name.starts_with(family)) => {}
            _ if directive.args == ["off"] => {}
            name => report.lose(directive, format!("`{name}` is not understood; if it can change a request's location or key, the rules do not follow it")),
        }
        check(directive, report);
    }
}
