/*
 * Keeps the code of a launch together. The kernel maps a file 64 KiB at a time, and every process
 * of a sandbox pays for each stretch that it touches. Only time and memory depend on this list.
 *
 * Each function is a section with its mangled name. The first pattern that matches decides.
 */
SECTIONS {
    /* What the patterns below would catch, though a plain launch never runs it. */
    .text.aside : {
        *(.text*rmcp* .text*tokio* .text*hyper* .text*rustls* .text*regex* .text*saphyr* .text*schemars*)
        *(.text*future* .text*backtrace_rs* .text*mpmc* .text*3std3sys7process*)
        *(.text*sandbox..mcp* .text*sandbox..rpc* .text*sandbox..probe* .text*sandbox..review*)
        *(.text*sandbox_policy4show* .text*sandbox_confine..spec*Serialize* .text*clap_builder6output*help*)
        *(.text*btree*split* .text*btree*Balancing* .text*btree*3fix* .text*btree*append*)
    }
    .text.start : {
        *(.iplt) *crt*.o(.text .text.*)
        EXCLUDE_FILE(*:*printf* *:*-sse* *:*-rtm.o *:*gconv* *:res_* *:ns* *:*dns-* *:files-* *:strto[dfl]*
            *:wc[a-z]*-* *:getaddrinfo.o *:*locale* *:iso*wscanf* *:*strftime* *:tz* *:*case*-* *:*cat-* *:*cpy-*)
            *libc.a:*(.text .text.*)
        *(.text*.main .text*__rust_* .text*7sandbox4main* .text*7sandbox3cli4main*)
        *(.text*sandbox*cli*flags* .text*sandbox*cli*run* .text*OnlyRun* .text*clap_builder* .text*clap_lex*)
        *(.text*toml* .text*serde_spanned* .text*CowStrDeserializer* .text*sha2*)
        *(.text*sandbox_policy* .text*sandbox_guard* .text*syscalls* .text*sandbox_log*)
        *(.text*sandbox*session* .text*sandbox*exec* .text*sandbox*files* .text*sandbox*ask*)
        *(.text*sandbox_workspace*Builder* .text*sandbox_net*setup*)
        *(.text*sandbox_confine* .text*sandbox_sys* .text*seccompiler* .text*landlock* .text*rustix* .text*3nix*)
        *(.text*serde_json*Deserializer* .text*serde_json*Access* .text*serde_json*read* .text*serde_json*3ser*)
        *(.text*serialize_entry* .text*itoa* .text*zmij*)
        /* The standard library, without its sorts of long slices. */
        *(.text*drop_in_place* .text*alloc* .text*hashbrown* .text*3std* .text*std..* .text*insert*sort* .text*insert_tail*)
        *(.text*core*fmt* .text*4core3str* .text*core*iter* .text*core*hash* .text*core*cmp* .text*core*ffi*)
        *(.text*core*memchr* .text*core*any* .text*call_mut*)
    }
} INSERT BEFORE .text;
