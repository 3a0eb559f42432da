# Packs the files that packaging/build has laid out. It defines staged, relay_version, maintainer and day.

# They are final, and may be for another machine.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm since EL8 and SLES 15 reads this.
%global _binary_payload w9.gzdio
%global _buildhost release
%global use_source_date_epoch_as_buildtime 1
%global source_date_epoch_from_changelog 0
%global clamp_mtime_to_source_date_epoch 1

Name: syndic-relay
Version: %{relay_version}
Release: 1
Summary: Drop-in replacement for salt-syndic
License: Apache-2.0
Group: System/Management
Packager: %{maintainer}
Requires(post): grep
Suggests: salt-master
Suggests: logrotate

%description
Runs beside a Salt master. It passes jobs down from upper masters, and
forwards returns and events up with all their fields.

%install
cp -a %{staged}/. %{buildroot}
# Where zsh looks on these systems.
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%files
/usr/bin/syndic-relay
/usr/libexec/syndic-relay
/usr/lib/systemd/system/syndic-relay.service
%dir /etc/syndic-relay
%config(noreplace) /etc/syndic-relay/logrotate
%dir /usr/share/doc/syndic-relay
%license /usr/share/doc/syndic-relay/copyright
%license /usr/share/doc/syndic-relay/LICENSE
%doc /usr/share/doc/syndic-relay/*.md
%doc /usr/share/man/man1/*
/usr/share/bash-completion/completions/syndic-relay
/usr/share/fish/vendor_completions.d/syndic-relay.fish
/usr/share/zsh/site-functions/_syndic-relay

%post
# The service is neither enabled nor started here: starting it stops salt-syndic.
/usr/libexec/syndic-relay/link-logrotate
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%triggerin -- salt
/usr/libexec/syndic-relay/link-logrotate

%triggerpostun -- salt
/usr/libexec/syndic-relay/link-logrotate

%preun
if [ "$1" = 0 ]; then
    /usr/libexec/syndic-relay/link-logrotate --remove
    if [ -d /run/systemd/system ]; then
        systemctl disable --now syndic-relay.service || :
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ "$1" = 0 ] || systemctl try-restart syndic-relay.service || :
fi

%changelog
* %{day} %{maintainer} - %{relay_version}-1
- CHANGELOG.md, among the docs, has the changes and the upgrade steps.
